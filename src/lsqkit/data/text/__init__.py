"""Tables whose cells are text: delimited files and worksheets. All guessing about them is done here.

A file (`delimited`) or a sheet (`workbook`) gives `records`. From the first of them, `table` settles the
`header` and the columns' `styles`. Each `partition` reads one of its `blocks`, drops any `footer` and
converts the `cells`.
"""
