"""The entry point of the `attncore` command."""

import signal


def main() -> None:
    # Until the commands are loaded there is nothing to tidy up, so Ctrl-C just ends the process.
    on_interrupt = signal.getsignal(signal.SIGINT)
    if on_interrupt is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from attncore import cli

    signal.signal(signal.SIGINT, on_interrupt)
    cli.main()


if __name__ == "__main__":
    main()
