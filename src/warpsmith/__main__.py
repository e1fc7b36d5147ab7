from warpsmith.cli import main

main()
