"""wayra serve with many clients, clients that leave, too little cache, and signals."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest
from conftest import ROOT
from serving import TINY, events_of, serving, wait_for
from synthetic_gguf import write

ENDLESS = {"prompt": [1], "ignore_eos": True, "stream": True}
LONG_CONTEXT = ["-c", 100_000]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    write(path, replace(TINY, layers=2), "Q8_0", seed=0)
    return path


def prompt_of(seed, size):
    return random.Random(seed).choices(range(500), k=size)


def read_all(connection):
    with connection, connection.makefile("rb") as file:
        return file.read().decode()


def test_four_requests_share_a_context_too_small_for_them(bin_dir, model):
    with serving(bin_dir, model, "-c", 512) as server:
        prompts = [prompt_of(seed, 101) for seed in range(4)]
        together = server.complete(prompts, 200, ignore_eos=True)
        assert [reply["tokens_predicted"] for reply in together] == [200] * 4
        alone = [server.complete(prompt, 200, ignore_eos=True) for prompt in prompts]
        assert [reply["content"] for reply in together] == [reply["content"] for reply in alone]
        assert server.complete(prompts[0], -1, ignore_eos=True)["truncated"]
        figures = server.metrics()
        assert (figures["kv_pages"], figures["requests_total"]) == (8, 9)
        assert figures["time_to_first_token_seconds_count"] == 9
        assert figures["time_between_tokens_seconds_count"] == figures["tokens_predicted_total"] - 9


@pytest.mark.parametrize("stream", [False, True])
def test_clients_that_leave_free_their_pages(bin_dir, model, stream):
    with serving(bin_dir, model, *LONG_CONTEXT) as server:
        running = server.begin("/completion", **ENDLESS | {"stream": stream})
        server.wait_until(requests_processing=1)
        prefilling = server.begin("/completion", prompt=prompt_of(0, 90_000), stream=stream)
        server.wait_until(requests_processing=2)
        queued = server.begin("/completion", prompt=prompt_of(1, 90_000), stream=stream)
        server.wait_until(requests_deferred=1)
        for count, connection in enumerate([queued, running, prefilling], 1):
            connection.close()
            server.wait_until(requests_total=count)
        server.wait_until_idle()
        assert server.metrics()["prompt_tokens_total"] < 90_000


def test_a_full_queue_refuses_while_hundreds_of_connections_are_open(bin_dir, model):
    with serving(bin_dir, model, *LONG_CONTEXT, "--max-queue", 300) as server:
        room = server.http.get("/props").json()["total_slots"] + 300
        with ExitStack() as connections:
            for _ in range(room):
                connections.enter_context(server.begin("/completion", **ENDLESS | {"stream": False}))
            server.wait_until(requests_deferred=300, requests_processing=room - 300)
            refused = server.http.post("/completion", json=ENDLESS)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert server.http.get("/health").json() == {"status": "ok"}
        server.wait_until_idle()


def test_health_reports_a_stalled_engine(bin_dir, model):
    with serving(bin_dir, model, *LONG_CONTEXT, "-dev", "reference", "--stall-seconds", 0.02) as server:
        with server.begin("/completion", prompt=prompt_of(0, 50_000)):
            error = wait_for(lambda: server.http.get("/health").json().get("error"), "a stall")
        assert error["code"] == 503 and "in one step" in error["message"]
        wait_for(lambda: server.http.get("/health").is_success, "recovery")


def test_sigterm_lets_requests_finish(bin_dir, model):
    with serving(bin_dir, model, *LONG_CONTEXT, "--drain-seconds", 100) as server:
        finite, endless = server.begin("/completion", **ENDLESS, n_predict=1000), server.begin("/completion", **ENDLESS)
        assert finite.recv(1) and endless.recv(1)
        server.process.terminate()
        wait_for(lambda: server.http.get("/health").status_code == 503, "the drain")
        assert server.post("/completion", 503, prompt="a")["error"]["type"] == "unavailable_error"
        assert '"stop_type":"limit"' in read_all(finite)
        endless.close()
        assert server.process.wait(60) == 0


def test_sigterm_ends_what_outlasts_the_drain(bin_dir, model):
    with serving(bin_dir, model, *LONG_CONTEXT, "--drain-seconds", 0.1) as server:
        endless = server.begin("/completion", **ENDLESS)
        server.wait_until(requests_processing=1)
        server.process.terminate()
        assert "shutting down" in read_all(endless)
        assert server.process.wait(60) == 0


def test_memory_is_planned_at_load(wayra, bin_dir, model):
    flags = ["--port", 0, "-dev", "cpu", "--ctk", "f32", "--ctv", "f32"]
    big = model.with_name("big.gguf")
    write(big, replace(TINY, layers=16, heads=32, kv_heads=32, head_dim=128), "Q8_0", seed=0)
    assert "memory" in wayra("serve", "-m", big, *flags, "-c", 1 << 24, status=1, timeout=60).stderr
    with serving(bin_dir, model, "-c", 0, "--cache-tokens", 4096) as server:
        assert server.complete(prompt_of(0, 4000), -1, ignore_eos=True)["tokens_predicted"] >= 96


def test_soak(bin_dir, model):
    sizes = random.Random(0)
    # Some prompts begin alike, and some do not fit.
    cases = [(prompt_of(seed % 5, sizes.choice([3, 70, 200, 400])), sizes.choice([5, 40, 120])) for seed in range(40)]
    cases.append((prompt_of(0, 2000), 1))

    def request(case, **fields):
        sampled = {"temperature": 1.5, "seed": case, "ignore_eos": True}
        return {"prompt": cases[case][0], "max_tokens": cases[case][1], **sampled, **fields}

    with serving(bin_dir, model, "-c", 1024, "--max-queue", 120, "--deterministic") as server:
        expected = [server.post("/v1/completions", **request(case))["choices"][0]["text"] for case in range(40)]

        def client(index):
            case, stream = index % len(cases), index % 2 == 0
            if index % 3 == 0:
                with server.begin("/v1/completions", **request(case, stream=stream)) as connection:
                    for _ in range(index % 5 if stream else 0):
                        connection.recv(200)
                return "left"
            response = server.http.post("/v1/completions", json=request(case, stream=stream))
            if not response.is_success:
                assert response.json()["error"]["code"] == response.status_code == (400 if case == 40 else 429)
                return "refused"
            bodies = events_of(response) if stream else [response.json()]
            assert "".join(body["choices"][0]["text"] for body in bodies) == expected[case]
            return "answered"

        megabytes = []
        with ThreadPoolExecutor(200) as pool:
            for wave in range(5):
                # Together these outgrow the cache, however slowly the clients arrive.
                crowd = [prompt_of(seed, 60) for seed in range(10, 16)]
                crowding = server.begin("/completion", **ENDLESS | {"prompt": crowd, "n_predict": 250})
                assert crowding.recv(1)
                outcomes = list(pool.map(client, range(wave * 200, wave * 200 + 200)))
                assert read_all(crowding).count('"stop_type":"limit"') == len(crowd)
                assert outcomes.count("answered") >= 60
                server.wait_until_idle()
                megabytes.append(server.megabytes())
        assert server.metrics()["preemptions_total"] > 0
        assert megabytes[-1] < max(megabytes[:2]) + 10, megabytes


def test_the_speed_script_runs(bin_dir, model):
    sizes = ["--streams", "1,4", "--tokens", "16", "--prompt", "64", "--cached", "256", "--long", "512"]
    script = [sys.executable, ROOT / "bench/serve_speed.py", "--wayra", bin_dir / "wayra", "-m", model]
    done = subprocess.run([*script, *sizes, "--", "-t", "1"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 11 and "longest stall during 512" in done.stdout
