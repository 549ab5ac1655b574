import pytest
from install_deps import Environment


@pytest.fixture
def root(tmp_path):
    """A checkout in which deps/tools.txt has been installed."""
    root = tmp_path / "checkout"
    (root / "deps").mkdir(parents=True)
    (root / "deps" / "tools.txt").write_text("# comment\r\nfmt ==12.2.0\r\nllama.cpp 9* cpu*\r\npypi:gguf ==0.17.1")
    (root / ".deps/tools/lib/python3.12/site-packages/gguf-0.17.1.dist-info").mkdir(parents=True)
    records = root / ".deps" / "tools" / "conda-meta"
    records.mkdir(parents=True)
    (records / "fmt-12.2.0-h76_1.json").touch()
    (records / "llama.cpp-9222-cpu_mkl_0.json").touch()
    Environment(root, "tools").finish()
    return root


def test_a_finished_install_is_kept(root):
    assert Environment(root, "tools").is_current()


@pytest.mark.parametrize("spec", ["fmt ==12.2", "ninja 1.*", "llama.cpp ==9222 cuda*", "pypi:fmt ==12.2.0"])
def test_a_changed_pin_is_installed(root, spec):
    (root / "deps" / "tools.txt").write_text(spec)
    assert not Environment(root, "tools").is_current()


def test_an_interrupted_install_starts_afresh(root):
    environment = Environment(root, "tools")
    environment.begin()
    assert environment.prefix.exists()
    assert not environment.is_current()
    environment.begin()
    assert not environment.prefix.exists()


def test_a_moved_checkout_is_installed_again(root):
    assert not Environment(root.rename(root.with_name("moved")), "tools").is_current()
