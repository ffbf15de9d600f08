from kletter_hpc.cli import main

if __name__ == "__main__":  # vLLM's processes import this module again, and must not run the command.
    main()
