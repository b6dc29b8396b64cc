"""Steps that run as ranks: wf places them, and the site's launcher starts them."""
