from graphrec_cli.main import main

main()
