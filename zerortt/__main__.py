from zerortt.cli import main

main()
