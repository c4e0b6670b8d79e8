"""The entry point of the `zerortt` command and of `python -m zerortt`."""

import gc


def main() -> None:
    """Run the command line. Its modules last as long as the process, so the garbage collector need not search them."""
    gc.disable()
    from zerortt import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()  # Nor need it search anything on the way out.


if __name__ == "__main__":
    main()
