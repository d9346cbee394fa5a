from torchkem.cli import main

main()
