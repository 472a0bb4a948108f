from upslope._launcher import main

main()
