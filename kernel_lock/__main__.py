from kernel_lock.cli import main

main()
