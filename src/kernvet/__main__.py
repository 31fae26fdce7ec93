from kernvet.cli import main

main(prog_name="kernvet")
