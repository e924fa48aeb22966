from attncore.cli import main

main()
