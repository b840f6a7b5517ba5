from spikewright.cli.main import main

main()
