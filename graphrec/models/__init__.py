"""The models. `table` names them all."""
