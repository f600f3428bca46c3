from scalable_hc.cli import main

if __name__ == "__main__":
    main()
