"""A fit for people to read: the summary, the plots and the HTML page."""
