"""The judge, against a server on loopback whose behaviour each answer's text sets."""

import http.server
import json
import re
import threading

import pytest
from commands import as_json, lead_jax_command, write_lines
from tiny import picture

from lead_jax.evaluation.judge import Judge
from lead_jax.evaluation.rubrics import RUBRICS

KEY = "key-for-the-test"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.seen.append((self.headers["Authorization"], body))
        first = sum(body == earlier for _, earlier in self.server.seen) == 1
        if "STALL" in body and (first or "ALWAYS" in body):
            self.server.closing.wait(5)
            return
        status = 429 if "BUSY" in body and first else 401 if "REFUSE" in body else 200
        reply = "Rating: 1? No. **Rating:** 2" if "LIE" in body else "Rating: 5"
        reply = "I'd rather not." if "MUMBLE" in body else reply
        reply = "Grammar: 9\nFluency: 8\nNaturalness: 7" if "Grammar" in body else reply
        reply = found[1] if (found := re.search("SAY<(.*?)>", body)) else reply
        error = {"message": KEY}
        if "COLD" in body and "temperature" in body:
            status, error = 400, {"message": "Unsupported value: 'temperature'"}
        if "RUDE" in body or "BROKE" in body:
            status, code = (
                (400, "content_filter") if "RUDE" in body else (429, "insufficient_quota")
            )
            error = {"code": code}
        choice = {
            "message": {"content": reply},
            "finish_reason": "length" if "LONG" in body else "stop",
        }
        answer = {"choices": [choice], "error": error}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "10")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LEAD_JAX_JUDGE_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.closing = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.options = "--judge-url", server.url, "--judge-model", "m", "--judge-timeout", 1
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def results(tmp_path, *texts, **more):
    rows = [{"question": "Who?", "gt_answer": "No one.", "model_answer": x, **more} for x in texts]
    return write_lines(tmp_path / "r.jsonl", rows)


def test_mmhal_survives_limits_and_time_outs_and_keeps_its_verdicts(server, tmp_path):
    path = results(tmp_path, "fine", "LIE", "BUSY", "STALL", "MUMBLE", None)
    found = as_json("score", path, "--benchmark", "mmhal", *server.options)
    assert (found["rating"], found["hallucination_rate"]) == (17 / 4, 1 / 4)
    assert (found["counts"]["judge_unreadable"], found["counts"]["failed"]) == (1, 1)
    assert {key for key, _ in server.seen} == {f"Bearer {KEY}"}

    server.seen.clear()
    assert as_json("score", path, "--benchmark", "mmhal", *server.options) == found
    assert ["MUMBLE" in body for _, body in server.seen] == [True]
    assert not any(KEY in x.read_text() for x in tmp_path.rglob("*") if x.is_file())


def test_a_judge_that_never_answers_is_counted(server):
    judge = Judge(server.url, "m", timeout=0.1, retries=0)
    assert judge.rate(RUBRICS["mmhal"], ["STALL ALWAYS"]) == ["unanswered"]


def test_bingos_judge_sees_the_image_and_text_is_rated(server, tmp_path):
    picture(40, 40).save(tmp_path / "a.png")
    path = results(tmp_path, "fine", path="a.png")
    found = as_json("score", path, "--benchmark", "bingo", "--rate-text", *server.options)
    assert [found[x] for x in ("rating", "grammar", "fluency", "naturalness")] == [5, 9, 8, 7]
    assert "data:image/jpeg;base64," in server.seen[0][1]


def test_a_refusal_stops_and_does_not_show_the_key(server, tmp_path):
    arguments = "score", results(tmp_path, "REFUSE"), "--benchmark", "mmhal", *server.options
    message = lead_jax_command(*arguments, status=2)
    assert "401" in message
    assert KEY not in message


def test_openais_key_goes_to_no_other_endpoint(server, monkeypatch):
    monkeypatch.delenv("LEAD_JAX_JUDGE_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Judge(server.url, "m").rate(RUBRICS["mmhal"], ["fine"])
    assert KEY not in server.seen[0][0]


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        ("Rating: 5, by demonstrating: 1", 5),
        ("Rating: 4/6", 4),
        ("Rating: 4/10", None),
        ("Rating: 3-4", None),
        ("Rating: 3 – 4", None),
        ("Rating: 5\nConfidence rating: 1", 5),
    ],
)
def test_ratings(reply, rating):
    assert RUBRICS["mmhal"].read(reply) == (rating and {"rating": rating})


def test_a_filter_a_cut_reply_and_a_rejected_temperature(server, tmp_path):
    path = results(tmp_path, "COLD", "RUDE", "LONG")
    found = as_json("score", path, "--benchmark", "mmhal", *server.options)
    assert (found["counts"]["judge_filtered"], found["counts"]["judge_unreadable"]) == (1, 1)
    assert (found["rating"], found["coverage"]["headline_range"]) == (5, [5 / 3, 17 / 3])


def test_an_exhausted_quota_is_named(server, tmp_path):
    arguments = "score", results(tmp_path, "BROKE"), "--benchmark", "mmhal", *server.options
    assert "used up its quota" in lead_jax_command(*arguments, status=2)


@pytest.mark.parametrize(
    ("prompt", "message"), [("Rate {}.", "$answer"), ("$answer $truth", "$truth")]
)
def test_a_prompt_that_would_hide_a_part_is_refused(server, tmp_path, prompt, message):
    (tmp_path / "prompt.txt").write_text(prompt)
    arguments = "score", results(tmp_path, "x"), "--benchmark", "mmhal", *server.options
    assert message in lead_jax_command(
        *arguments, "--judge-prompt", tmp_path / "prompt.txt", status=2
    )
    assert not server.seen


def test_silence_is_rated_too(server, tmp_path):
    path = results(tmp_path, "fine", "", "<think>LIE")
    found = as_json("score", path, "--benchmark", "mmhal", *server.options)
    assert (found["rating"], found["answered"]) == (12 / 3, 1 / 3)


def test_bingos_gold_is_its_ground_truth_or_nothing(server, tmp_path):
    picture(40, 40).save(tmp_path / "a.png")
    row = {"path": "a.png", "question": "What?", "answer": "A knife.", "model_answer": "x"}
    path = write_lines(tmp_path / "r.jsonl", [row | {"ground truth": "A spoon."}, row])
    assert (
        as_json("score", path, "--benchmark", "bingo", *server.options)["coverage"]["no_gold"] == 1
    )
    ((_, body),) = server.seen
    assert ("spoon" in body, "knife" in body) == (True, False)


def test_only_unread_rows_go_to_the_judge_and_never_their_gold(server, tmp_path):
    texts = "Answer: 731", "Maybe SAY<731>", "Maybe SAY<12>", "Maybe SAY<No answer>", "RUDE"
    path = write_lines(
        tmp_path / "r.jsonl", [{"model_answer": x, "answer": "7.31e2"} for x in texts]
    )
    found = as_json("score", path, *server.options)
    assert [found["counts"][x] for x in ("right", "wrong", "no_answer")] == [2, 1, 2]
    assert (found["coverage"]["read_by_judge"], len(server.seen)) == (2, 4)
    assert not any("7.31e2" in body for _, body in server.seen)
