import jax

from cdnet.main import main


def test_a_host_that_is_late_is_no_mistake_of_the_user(monkeypatch):
    """A JobSet fails for good at exit code 2. JAX raises this while pod 0 has no address."""

    def give_up(*_, **__):
        raise RuntimeError("Retry failed with all attempts exhausted")

    monkeypatch.setattr(jax.distributed, "initialize", give_up)
    assert main(["train", "--config=quickstart", "--distributed"]) == 42
