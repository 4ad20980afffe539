from tpuguard.cli import main

main()
