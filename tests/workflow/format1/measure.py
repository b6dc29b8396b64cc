def measure(text, extra, options, size):
    size.write_text(f"{len(text.read_text())}\n")
