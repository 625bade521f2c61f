from relay_project.cli import main

main(prog_name="relay")
