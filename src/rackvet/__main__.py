from rackvet.cli import main

main()
