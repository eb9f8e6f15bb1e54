"""The programs behind `./dev abi`, which derive committed files from the public headers."""
