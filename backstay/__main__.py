from backstay.app.cli import main

main()
