"""Each measurement launches one runner and returns its metrics by name. Lower is better."""

from functools import partial
from statistics import median
from time import monotonic

from launch import TIMEOUT_SECONDS, Launch
from model import END, SHAPES, STEPS


def measure_oneshot(name):
    with Launch(name, "hello", headless=True) as run:
        seconds, peak = run.wait_for_exit()
        assert END.encode() in run.output, "no reply"
        return {
            "Headless turn, s": seconds,
            "Headless turn, peak MiB": peak,
            "First request, bytes": len(run.read_requests()[0]["body"].encode()),
        }


def measure_idle(name):
    with Launch(name, "hello") as run:
        echo = run.measure_first_echo()
        run.wait_until_idle()
        before = run.get_cpu_seconds()
        run.read_output(5)
        return {
            "First key echoed, s": echo,
            "Idle memory, MiB": run.get_memory(),
            "Idle CPU, %": (run.get_cpu_seconds() - before) / 5 * 100,
        }


def measure_ready(name):
    with Launch(name, "hello") as run:
        run.measure_first_echo()
        while not run.read_requests():
            run.press("\r")
            run.read_output(0.15)  # Any faster, and some take Enter for part of a paste.
            run.check_timeout()
        return {
            "Launch, type, Enter, until the model has it, s": run.read_requests()[0]["at"]
            - run.start_time
        }


def measure_steps(name):
    with Launch(name, "steps", headless=True) as run:
        run.wait_for_exit()
        requests = run.read_requests()
    assert "proof-42" in requests[1]["body"], "the command did not run"
    return {"Shell step, ms": (requests[STEPS + 1]["at"] - requests[1]["at"]) / STEPS * 1000}


def measure_burst(shape, name):
    with Launch(name, shape) as run:
        request_time = run.send_prompt()
        assert END.encode() in run.output or run.read_output(TIMEOUT_SECONDS, END), (
            f"over {TIMEOUT_SECONDS} s"
        )
        return {f"200 KB reply on screen ({shape}), s": monotonic() - request_time}


def measure_paced(name):
    """Presses twenty keys, 0.3 s apart, from 2 s into a stream of 200 deltas a second."""
    with Launch(name, "paced") as run:
        run.send_prompt()
        run.read_output(2)
        start_time, before, pressed = monotonic(), run.get_cpu_seconds(), {}
        for key in "бгдзийлпфцчшщъыьэюяё":
            pressed[key.encode()] = monotonic()
            run.press(key)
            run.read_output(0.3)
        cpu_fraction = (run.get_cpu_seconds() - before) / (monotonic() - start_time)
        assert all(key in run.output for key in pressed), "a key was not echoed"
        latencies = [
            next(
                arrival_time
                for length, arrival_time in run.arrivals
                if length > run.output.find(key)
            )
            - press_time
            for key, press_time in pressed.items()
        ]
        return {
            "CPU while streaming, %": cpu_fraction * 100,
            "Key echo meanwhile, ms": median(latencies) * 1000,
        }


MEASURES = {
    measure.__name__.removeprefix("measure_"): measure
    for measure in (measure_oneshot, measure_idle, measure_ready, measure_steps, measure_paced)
}
MEASURES |= {shape: partial(measure_burst, shape) for shape in SHAPES}
