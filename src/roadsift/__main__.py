from roadsift.cli import main

main()
