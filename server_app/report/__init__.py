"""report.html: one page that needs no other file. Flower ships no .html, so all is Python."""
