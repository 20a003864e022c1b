from pairsift.cli.main import main

main()
