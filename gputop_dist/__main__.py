from gputop_dist.cli.main import main

main()
