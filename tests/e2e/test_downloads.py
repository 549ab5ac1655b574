"""-hf, against a mock hub and huggingface_hub's own reading and writing of the cache."""

import base64
import json
import os
import shlex
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from mock_hub import REPOSITORY, SIGNED_QUERY, MockHub, blob_name
from serving import AFTER_RESULT

MODEL = "m-Q4_K_M.gguf"


@pytest.fixture
def make_gguf(tmp_path_factory):
    """The files of a model whose metadata holds its name."""

    def make(name, splits=1):
        folder = tmp_path_factory.mktemp("gguf")
        writer = gguf.GGUFWriter(folder / Path(name).name, "llama", split_max_tensors=int(splits > 1))
        writer.add_name(name)
        for index in range(splits):
            writer.add_tensor(f"tensor{index}", np.arange(50_000, dtype=np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return {str(Path(name).with_name(path.name)): path.read_bytes() for path in folder.iterdir()}

    return make


@pytest.fixture
def start_hub(make_gguf):
    started = []

    def start(certificate=None, **options):
        started.append(MockHub(make_gguf(MODEL), certificate, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def hub(start_hub):
    return start_hub()


@pytest.fixture
def user(wayra, bin_dir, hub, tmp_path):
    """Someone with an empty home folder, whose only other variable points at the mock hub."""
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
    cache = tmp_path / ".cache/huggingface/hub"

    def get(spec=REPOSITORY, status=0, **variables):
        done = wayra("inspect", "-hf", spec, status=status, env={**environment, **variables}, timeout=60)
        return done.stderr if status else done.stdout

    def start():
        command = [bin_dir / "wayra", "inspect", "-hf", REPOSITORY]
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    return SimpleNamespace(
        get=get, start=start, environment=environment, cache=cache, folder=cache / "models--owner--model"
    )


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "hub.pem"
    options = "-x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-subj", "/CN=hub", "-keyout", path, "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    return str(path)


def stored(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def assert_whole(user, hub):
    """The cache holds the hub's one model and nothing else, and it runs offline."""
    blob, snapshot = f"blobs/{blob_name(MODEL, hub.files[MODEL])}", f"snapshots/{hub.commit}/{MODEL}"
    assert stored(user.folder) == [blob, "refs/main", snapshot]
    assert (user.folder / snapshot).read_bytes() == hub.files[MODEL]
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings
    assert f'"{MODEL}"' in user.get(HF_HUB_OFFLINE="1")


def fetched(hub):
    return sorted(request.path.split("/", 5)[5] for request in hub.downloads())


def offsets(hub):
    return [request.headers["Range"] for request in hub.downloads()]


def safetensors_files(shards):
    files = {name: safetensors.numpy.save({f"in_{name}": np.zeros(4, np.float32)}) for name in shards}
    if len(shards) > 1:
        index = {"weight_map": {f"in_{name}": name for name in shards}}
        files["model.safetensors.index.json"] = json.dumps(index).encode()
    # Two names share one blob, and one file is empty.
    return {**files, "config.json": b"{}", "tokenizer.json": b"{}", "merges.txt": b""}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("names", "quant", "chosen"),
    [
        (["a-mmproj-Q4_K_M.gguf", "m-Q2_K.gguf", "m-Q8_0.gguf", "m-q4_k_m.gguf"], "", "m-q4_k_m.gguf"),
        (["m-Q2_K.gguf", "m-Q8_0.gguf"], "", "m-Q8_0.gguf"),
        (["MMPROJ-F16.gguf", "imatrix.gguf", "z #1+é.GGUF"], "", "z #1+é.GGUF"),
        (["m-BF16.gguf", "m.F16.gguf"], ":f16", "m.F16.gguf"),
        (["a-Q4_K_M.gguf", "a-IQ4_K.gguf", "b-Q4_K.gguf"], ":Q4_K", "b-Q4_K.gguf"),
        (["m_q4_0.gguf", "m_q8_0.gguf"], ":Q4_0", "m_q4_0.gguf"),
        (["m-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf"], ":m-UD-Q4_K_XL.gguf", "m-UD-Q4_K_XL.gguf"),
        (["big-model.gguf", "model.gguf"], ":model.gguf", "model.gguf"),
    ],
)
def test_picks_a_gguf(user, hub, make_gguf, names, quant, chosen):
    hub.files = {name: make_gguf(name)[name] for name in names} | safetensors_files(["model.safetensors"])
    assert f'"{chosen}"' in user.get(REPOSITORY + quant)
    assert fetched(hub) == [chosen]


def test_takes_all_splits(user, hub, make_gguf):
    splits = make_gguf("Q8_0/m-Q8_0.gguf", splits=3)
    hub.files |= splits
    assert "tensor2" in user.get(REPOSITORY + ":q8_0")
    assert fetched(hub) == sorted(splits)
    (user.folder / "snapshots" / hub.commit / max(splits)).unlink()
    assert "HF_HUB_OFFLINE" in user.get(REPOSITORY + ":q8_0", status=1, HF_HUB_OFFLINE="1")
    del hub.files[max(splits)]
    assert "00003-of-00003.gguf is missing" in user.get(REPOSITORY + ":q8_0", status=1)


@pytest.mark.parametrize("shards", [["model.safetensors"], ["part-0.safetensors", "part-1.safetensors"]])
def test_takes_only_what_a_safetensors_model_needs(user, hub, shards):
    needed = safetensors_files(shards) | {"modules.json": b"[]", "1_Pooling/config.json": b"{ }"}
    others = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json", "mmproj.gguf"]
    hub.files = needed | {name: name.encode() for name in others}
    assert f"in_{shards[-1]}" in user.get()
    snapshot = user.folder / "snapshots" / hub.commit
    assert {name: (snapshot / name).read_bytes() for name in stored(snapshot)} == needed
    assert f"in_{shards[-1]}" in user.get(HF_HUB_OFFLINE="1")


def test_says_what_there_is_instead(user, hub):
    assert f"no GGUF file is Q5_0; there are: {MODEL}" in user.get(REPOSITORY + ":Q5_0", status=1)
    hub.files = safetensors_files(["model.safetensors"])
    assert "wayra quantize FOLDER OUT.gguf Q5_0" in user.get(REPOSITORY + ":Q5_0", status=1)
    hub.files = {"pytorch_model.bin": b""}
    assert "neither a GGUF model nor a model.safetensors" in user.get(status=1)
    assert not hub.downloads()


def test_huggingface_hub_uses_our_cache(user, hub):
    user.get()
    for options in ({"local_files_only": True}, {"endpoint": hub.url, "token": False}):
        path = Path(huggingface_hub.hf_hub_download(REPOSITORY, MODEL, cache_dir=user.cache, **options))
        assert path.readlink() == Path("../../blobs", blob_name(MODEL, hub.files[MODEL]))
        assert path.read_bytes() == hub.files[MODEL]
    assert len(hub.downloads()) == 1
    assert not huggingface_hub.scan_cache_dir(user.cache).warnings


def test_we_use_huggingface_hubs_cache(user, hub):
    huggingface_hub.hf_hub_download(REPOSITORY, MODEL, cache_dir=user.cache, endpoint=hub.url, token=False)
    assert MODEL in user.get(HF_HUB_OFFLINE="1")
    assert MODEL in user.get()
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize(
    ("variable", "cache"), [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")]
)
def test_cache_folder(user, hub, tmp_path, variable, cache):
    user.get(**{variable: "~/other"})
    assert (tmp_path / "other" / cache / "models--owner--model/refs/main").read_text() == hub.commit
    assert not user.cache.exists()


def test_a_new_commit_fetches_only_what_changed(user, hub, make_gguf):
    hub.files |= make_gguf("m-Q8_0.gguf")
    user.get(REPOSITORY + ":Q8_0")
    user.get()
    hub.commit = "b" * 40
    user.get()
    assert len(hub.downloads()) == 2
    hub.commit, hub.files[MODEL] = "c" * 40, make_gguf("newer.gguf")["newer.gguf"]
    assert "newer.gguf" in user.get()
    assert "newer.gguf" in user.get(HF_HUB_OFFLINE="1")
    assert "m-Q8_0.gguf" in user.get(REPOSITORY + ":Q8_0", HF_HUB_OFFLINE="1")


@pytest.mark.parametrize("ranges", [True, False])
def test_goes_on_after_a_broken_connection(user, hub, ranges):
    hub.cuts, hub.ranges = [1000, 2000], ranges
    assert MODEL in user.get()
    assert offsets(hub) == [None, "bytes=1000-", "bytes=3000-" if ranges else "bytes=2000-"]
    assert_whole(user, hub)


def test_gives_up_and_keeps_what_it_has(user, hub):
    hub.cuts = [1000] + [0] * 10
    error = user.get(status=1)
    assert "the reply broke off" in error
    assert "1000 of" in error
    assert stored(user.folder) == [f"blobs/{blob_name(MODEL, hub.files[MODEL])}.incomplete"]


@pytest.mark.parametrize("damaged", [False, True])
def test_resumes_after_a_kill(user, hub, damaged):
    hub.cuts = [70_000]
    hub.hang_up.clear()
    partial = user.folder / f"blobs/{blob_name(MODEL, hub.files[MODEL])}.incomplete"
    with user.start() as process:
        try:
            wait_until(lambda: partial.exists() and partial.stat().st_size == 70_000)
        finally:
            process.kill()
    assert stored(user.folder) == [f"blobs/{partial.name}"]
    if damaged:
        partial.write_bytes(bytes(70_000))
    assert MODEL in user.get()
    assert offsets(hub) == [None, "bytes=70000-"] + [None] * damaged
    assert (user.folder / "snapshots" / hub.commit / MODEL).read_bytes() == hub.files[MODEL]
    assert not partial.exists()


def test_two_processes_download_once(user, hub):
    hub.cuts = [1000]
    hub.hang_up.clear()
    with user.start() as first, user.start() as second:
        try:
            wait_until(lambda: hub.downloads() and sum("/tree/" in request.path for request in hub.requests) == 2)
        finally:
            hub.hang_up.set()
    assert (first.returncode, second.returncode) == (0, 0)
    assert offsets(hub) == [None, "bytes=1000-"]
    assert_whole(user, hub)


def test_one_process_finishes_what_a_killed_one_held(user, hub):
    hub.cuts = [1000]
    hub.hang_up.clear()
    with user.start() as first:
        try:
            wait_until(lambda: any(path.stat().st_size == 1000 for path in user.folder.glob("blobs/*")))
            second = user.start()
            wait_until(lambda: sum("/tree/" in request.path for request in hub.requests) == 2)
        finally:
            first.kill()
    assert second.wait(60) == 0
    assert offsets(hub) == [None, "bytes=1000-"]
    assert_whole(user, hub)


def test_a_file_larger_than_the_disk_is_not_begun(user, hub):
    hub.size = 1 << 60
    assert "MiB more are needed, but" in user.get(status=1)
    assert not hub.downloads()
    hub.size = None
    user.get()
    assert_whole(user, hub)


def test_a_disk_that_fills_up_meanwhile(user, hub, bin_dir, tmp_path):
    """The cache is on a small file system, which only this test's processes see."""
    disk, signal = tmp_path / ".cache", tmp_path / "full"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=1m tmpfs {shlex.quote(str(disk))}"
    if subprocess.run(["sh", "-c", 'unshare -rm sh -c "$0"', mount], capture_output=True, check=False).returncode:
        pytest.skip("user namespaces are not allowed here")
    script = f"""{mount} && cd "$HOME" || exit 9
        "$0" inspect -hf {REPOSITORY} 2> error & download=$!
        until [ -n "$(find .cache -name '*.incomplete' -size 1000c)" ]; do sleep 0.01; done
        cat /dev/zero > .cache/filler
        touch full
        wait $download && exit 8
        rm .cache/filler && cp -a .cache after_failure
        "$0" inspect -hf {REPOSITORY} && cp -a .cache after_success"""
    hub.cuts = [1000]
    hub.hang_up.clear()
    environment = user.environment | {"PATH": os.environ["PATH"]}
    with subprocess.Popen(
        ["unshare", "-rm", "sh", "-c", script, bin_dir.resolve() / "wayra"], env=environment
    ) as shell:
        try:
            wait_until(signal.exists)
            hub.hang_up.set()
            assert shell.wait(60) == 0
        finally:
            shell.kill()
    assert "No space left on device" in (tmp_path / "error").read_text()
    [partial] = (tmp_path / "after_failure").glob("*/hub/models--*/*/*")
    assert partial.suffix == ".incomplete"
    assert offsets(hub) == [None, "bytes=1000-", f"bytes={partial.stat().st_size}-"]
    disk.rmdir()
    (tmp_path / "after_success").rename(disk)
    assert_whole(user, hub)


@pytest.mark.parametrize("fault", ["dropped", "checksum", "disk", 401, 404, 429])
def test_a_failed_update_leaves_the_cached_model(user, hub, make_gguf, fault):
    user.get()
    old = SimpleNamespace(commit=hub.commit, files=hub.files)
    hub.commit, hub.files = "b" * 40, {MODEL: make_gguf("newer.gguf")["newer.gguf"]}
    if fault == "dropped":
        hub.cuts = [1000] + [0] * 10
    elif fault == "checksum":
        hub.tamper = lambda data: data[::-1]
    elif fault == "disk":
        hub.size = 1 << 60
    else:
        hub.refusal, hub.refused = (fault,), "/resolve/"
    assert MODEL in user.get(status=1)
    for partial in user.folder.glob("blobs/*.incomplete"):
        partial.unlink()
    assert_whole(user, old)


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize(
    ("tamper", "message"), [(lambda data: data[:-1] + b"x", "checksum"), (lambda data: data + b"x", "more than")]
)
def test_discards_wrong_contents(user, hub, small, tamper, message):
    if small:
        hub.files = safetensors_files(["model.safetensors"])
    hub.tamper = tamper
    assert message in user.get(status=1)
    assert stored(user.folder) == []


@pytest.mark.parametrize("refused", ["/api/", "/resolve/"])
@pytest.mark.parametrize(
    ("refusal", "token", "message"),
    [
        ((401,), "", "no such repository, or a private one (HTTP 401"),
        ((401,), "hf_secret", "token was refused"),
        ((401, {"X-Error-Code": "GatedRepo"}), "", "gated"),
        ((403, {"X-Error-Message": "Awaiting review"}), "hf_secret", "Awaiting review); ask for access at"),
        ((404,), "", "not found (HTTP 404"),
        ((429, {"Retry-After": "30"}), "", "try again in 30 seconds"),
    ],
)
def test_names_the_cause(user, hub, refused, refusal, token, message):
    hub.refusal, hub.refused = refusal, refused
    error = user.get(status=1, HF_TOKEN=token)
    assert message in error
    assert "hf_secret" not in error


def test_odd_replies(user, hub):
    hub.hash = "*" * 64
    assert "gated" in user.get(status=1)
    for refusal, message in [
        ((200, {}, b"<html>Log in</html>"), "does not answer as a Hugging Face hub"),
        ((200, {}, b"[" * 10**6), "does not answer as a Hugging Face hub"),
        ((302, {"Location": "again"}), "redirects more than 10 times"),
        ((503,), "the server failed (HTTP 503"),
    ]:
        hub.refusal = refusal
        assert message in user.get(status=1)


@pytest.mark.parametrize("other", ["port", "host"])
def test_the_token_stays_with_the_hub(user, hub, start_hub, other):
    storage = start_hub() if other == "port" else start_hub(address=("127.0.0.2", hub.server_port))
    hub.storage, storage.cuts = storage.url, [1000]
    # The hub redirects another spelling to itself, and the token must follow there.
    assert MODEL in user.get("Owner/Model", HF_TOKEN="hf_secret")
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hf_secret"}
    assert {request.headers["Authorization"] for request in storage.requests} == {None}
    assert offsets(storage) == [None, "bytes=1000-"]
    assert parse_qsl(storage.requests[0].query) == parse_qsl(SIGNED_QUERY)


def test_token_file(user, hub):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_saved\r\n")
    user.get()
    assert hub.requests[-1].headers["Authorization"] == "Bearer hf_saved"
    user.get(HF_TOKEN="hf_given")
    assert hub.requests[-1].headers["Authorization"] == "Bearer hf_given"
    assert "must hold one access token" in user.get(status=1, HF_TOKEN="hf_a\r\nOther: header")


def test_names_stay_inside_the_cache(user, hub, tmp_path):
    content = hub.files[MODEL]
    for name in ["../../../../out.gguf", "a/../../out.gguf", f"{tmp_path}/out.gguf"]:
        hub.files = {name: content}
        assert "outside the cache" in user.get(status=1)
    hub.files, hub.hash = {MODEL: content}, "../../../out"
    assert "not a hash" in user.get(status=1)
    hub.commit, hub.hash = "../../../out", None
    assert "not a hash" in user.get(status=1)
    for spec in ["../model", "owner/..", "owner/a/b", "model", "owner/model:", "a--b/c"]:
        assert "owner/name" in user.get(spec, status=1)
    assert stored(tmp_path) == []


def test_an_index_cannot_name_a_shard_elsewhere(user, hub):
    hub.files = safetensors_files(["a.safetensors", "../b.safetensors"])
    del hub.files["../b.safetensors"]
    assert "not a safetensors file in its folder" in user.get(status=1)
    assert not (user.folder / "snapshots").exists()


def test_a_cached_model_generates_offline(user, hub, wayra, scripted_model):
    hub.files = {MODEL: scripted_model.read_bytes()}
    user.get()
    hub.refusal = (503,)
    for variables in ({"HF_HUB_OFFLINE": "1"}, {}):
        flags = ["-dev", "cpu", "-c", 256, "--temp", 0, "--raw", "-p", "!"]
        assert AFTER_RESULT in wayra("run", "-hf", REPOSITORY, *flags, env=user.environment | variables).stdout


def test_a_cached_model_runs_without_the_hub(user, hub):
    user.get()
    hub.requests.clear()
    assert MODEL in user.get(HF_HUB_OFFLINE="true")
    assert not hub.requests
    hub.refusal = (429,)
    assert MODEL in user.get()
    hub.shutdown()  # connections are still accepted, but never answered
    assert MODEL in user.get()
    hub.server_close()
    assert MODEL in user.get()
    assert f"the connection to {hub.url} failed" in user.get(REPOSITORY + ":Q8_0", status=1)


def test_certificates_are_verified(user, hub, start_hub, certificate):
    secure = start_hub(certificate)
    assert "cannot verify the certificate" in user.get(status=1, HF_ENDPOINT=secure.url)
    other_name = secure.url.replace("127.0.0.1", "localhost")
    assert "certificate" in user.get(status=1, HF_ENDPOINT=other_name, SSL_CERT_FILE=certificate)
    assert not secure.requests
    secure.storage = hub.url
    assert "not encrypted" in user.get(status=1, HF_ENDPOINT=secure.url, SSL_CERT_FILE=certificate)
    secure.storage = None
    assert MODEL in user.get(HF_ENDPOINT=secure.url + "/", SSL_CERT_FILE=certificate)


def test_plain_proxy(user, hub, start_hub):
    proxy = start_hub()  # answers as the hub would
    user.get(http_proxy=proxy.url)
    assert proxy.downloads()
    assert not hub.requests
    proxy.requests.clear()
    user.get(http_proxy=proxy.url, NO_PROXY="localhost, 127.0.0.1")
    assert hub.requests
    assert not proxy.requests


def test_tunnel_through_a_proxy(user, start_hub, certificate):
    secure, proxy = start_hub(certificate), start_hub()
    proxy.tunnel_to, proxy.refusal = secure, (407,)
    address = proxy.url.replace("//", "//me:p%40ss@")
    variables = {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": certificate, "HTTPS_PROXY": address, "HF_TOKEN": "hf_a"}
    error = user.get(status=1, **variables)
    assert "proxy" in error
    assert "p%40ss" not in error
    proxy.refusal = None
    assert MODEL in user.get(**variables)
    seen = {(request.headers["Proxy-Authorization"], request.headers["Authorization"]) for request in proxy.requests}
    assert seen == {("Basic " + base64.b64encode(b"me:p@ss").decode(), None)}
    assert {request.headers["Proxy-Authorization"] for request in secure.requests} == {None}


def test_real_download(wayra, tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    output = wayra("inspect", "-hf", name, env={**os.environ, "HF_HUB_CACHE": str(tmp_path)}).stdout
    assert "134,515,008 weights" in output
    weights = Path(
        huggingface_hub.hf_hub_download(name, "model.safetensors", cache_dir=tmp_path, local_files_only=True)
    )
    assert weights.resolve().name == blob_name(weights.name, weights.read_bytes())
    weights.resolve().unlink()  # pytest keeps its temporary folders
