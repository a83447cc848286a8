from eventd.cli import main

main()
