"""A Flask app whose threads share one SQLite connection: `python flask_votes.py votes.db 5000`.

curl -X POST http://127.0.0.1:5000/votes/tea
"""

import sqlite3
import sys

from flask import Flask

from reactor import Actor, Ref, System


class Ballots(Actor):
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path)
        self.db.execute("create table if not exists votes (choice primary key, count)")

    def vote(self, choice: str) -> int:
        with self.db:
            self.db.execute("insert or ignore into votes values (?, 0)", [choice])
            self.db.execute("update votes set count = count + 1 where choice = ?", [choice])
        return self.tally()[choice]

    def tally(self) -> dict[str, int]:
        return dict(self.db.execute("select choice, count from votes"))

    def on_stop(self) -> None:
        self.db.close()


def create_app(ballots: Ref[Ballots]) -> Flask:
    app = Flask(__name__)

    @app.post("/votes/<choice>")
    def vote(choice: str) -> dict[str, int]:
        return {choice: ballots.ask(Ballots.vote, choice).result(timeout=10)}

    @app.get("/votes")
    def tally() -> dict[str, int]:
        return ballots.ask(Ballots.tally).result(timeout=10)

    return app


if __name__ == "__main__":
    with System() as system:
        create_app(system.spawn(Ballots, sys.argv[1], blocking=True)).run(port=int(sys.argv[2]))
