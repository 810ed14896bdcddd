"""`examples/notes.py`, driven by curl and httpx."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.examples.support import serving
from tests.support.programs import program


@pytest.fixture
def url():
    with serving("notes.py") as address:
        yield address


def curl(*arguments):
    command = [program("curl"), "-qsS", "--noproxy", "*", "-m", "30", "-w", "%{http_code}"]
    command += arguments
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(output[-3:]), json.loads(output[:-3] or "null")


def test_with_curl(url):
    notes = f"{url}/ada/notes"
    milk, tea = {"id": 1, "text": "buy milk"}, {"id": 2, "text": "Thé"}
    assert curl(notes, "--json", '{"text": "buy milk"}') == (201, milk)
    # On a plain connection `--http2` offers an upgrade, which is declined.
    assert curl(notes, "--http2", "--json", '{"text": "?"}')[0] == 201
    slowly = "-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue"
    patient = "--expect100-timeout", "60"
    assert curl(f"{notes}/2", "-XPUT", *slowly, *patient, "--json", json.dumps(tea)) == (200, tea)
    assert curl(f"{notes}?containing=TH%C3%89", "--http1.0") == (200, [tea])
    assert curl(f"{notes}/1", "-XDELETE") == (204, None)
    assert curl(f"{notes}/1") == (404, {"error": "there is no note 1"})
    assert curl(notes, "-d", "text=a")[0] == 415


def test_with_httpx(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=30) as client:
        with ThreadPoolExecutor(4) as pool:
            made = list(
                pool.map(lambda n: client.post("/a/notes", json={"text": f"{n}"}), range(40))
            )
        assert sorted(answer.json()["id"] for answer in made) == list(range(1, 41))
        assert client.get(made[7].headers["Location"]).json()["text"] == "7"
        assert client.get("/b/notes/").json() == []
        head, get = client.head("/a/notes"), client.get("/a/notes")
        assert (head.content, int(head.headers["Content-Length"])) == (b"", len(get.content))
        assert client.delete("/a/notes").headers["Allow"] == "GET, HEAD, POST"
        assert client.get("/").status_code == 404
        as_json = {"Content-Type": "Application/JSON; charset=utf-8"}
        bodies = b"{", b"\xff", b"[" * 60_000, b"[]", b'{"text": 1}', b" " * 70_000
        answers = [client.post("/a/notes", content=body, headers=as_json) for body in bodies]
        assert [answer.status_code for answer in answers] == [400, 400, 400, 422, 422, 413]
