"""Each user's events that a served run has not learned as theirs."""

from collections.abc import Iterable

from graphrec.data.merges import Merge
from graphrec.serving.users import Users
from graphrec.web.intake import AdmittedPost


class PostsByUser:
    """Holds posts in the order of their arrival, under the run's own spelling of their user.

    Attributes:
        taken_over: The guests whose rows in the run's log are here instead, since a merge.
    """

    def __init__(self, users: Users) -> None:
        self._spelled = users.own_spelling
        self._posts: dict[str, list[AdmittedPost]] = {}
        self.taken_over = set[str]()

    @property
    def users(self) -> list[str]:
        return list(self._posts)

    def of(self, user: str) -> list[AdmittedPost]:
        return self._posts.get(self._spelled(user), []) if self._posts else []

    def add(self, posts: Iterable[AdmittedPost]) -> None:
        for post in posts:
            self._posts.setdefault(post.user, []).append(post)

    def take_over(self, rows: dict[str, list[AdmittedPost]]) -> None:
        """Take on all rows that the run's log has of some guests."""
        for guest, theirs in rows.items():
            self._posts[guest] = theirs + self._posts.get(guest, [])
            self.taken_over.add(guest)

    def merge(self, merge: Merge) -> None:
        guest, customer = self._spelled(merge.guest), self._spelled(merge.customer)
        theirs = self._posts.pop(guest, [])
        self.add(post for post in theirs if post.time > merge.instant)
        if moved := [post._replace(user=customer) for post in theirs if post.time <= merge.instant]:
            self._posts[customer] = sorted([*self.of(customer), *moved], key=lambda post: post.time)
