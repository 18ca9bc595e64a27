"""A guard against compiling."""

import contextlib

import jax


@contextlib.contextmanager
def no_compiling():
    """Fail if anything is compiled inside."""
    events = []

    def note(event, *_, **__):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert not [event for event in events if event.endswith("backend_compile_duration")]
