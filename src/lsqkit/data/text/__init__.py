"""Tables whose cells are text: delimited files and worksheets. All guessing about them is done here.

A file (`delimited`) or a sheet (`workbook`) is cut into `blocks` of records. From the first records, `table`
settles the `header` and each column's style. From each block it drops any `footer`, and converts the `cells`.
"""
