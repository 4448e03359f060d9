"""Let two processes stamp capsule-emit's default ledger in turn, as two workers of one agent do."""

import multiprocessing

import capsule_emit as sdk


def stamp_when_told(pipe) -> None:
    while pipe.recv():
        sdk.seal({"n": 1}, operator="acme", developer="po-agent@1")
        sdk.push()
        pipe.send(True)


if __name__ == "__main__":
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    for _, theirs in pipes:
        multiprocessing.Process(target=stamp_when_told, args=(theirs,), daemon=True).start()
    for worker in [0, 1, 0, 1, 0, 1, 0]:
        pipes[worker][0].send(True)
        pipes[worker][0].recv()
