"""Small tools, and ways to read a run, that the loop's tests share."""


def add(a: int, b: int = 1) -> int:
    return a + b


def boom() -> str:
    raise ValueError("no disk")


def results(run):
    return [(message.content, message.is_error) for message in run.state["messages"] if message.role == "tool"]


def recording(log):
    def note(text: str) -> str:
        log.append(text)
        return f"noted {text}"

    return note
