# Writes designs.json, R's answers for bases and factor coding. Run it in this folder: Rscript designs.R
library(jsonlite)
library(splines)

set.seed(1)
draw <- function(n, low, high) {
  data.frame(
    x = round(runif(n, low, high), 2), z = round(rnorm(n), 2), tied = pmax(0, sample(-6:8, n, TRUE)),
    g = sample(c("a", "b", "c"), n, TRUE), h = sample(c("p", "q"), n, TRUE), y = round(rnorm(n), 2)
  )
}
data <- draw(80, 0, 10)
new <- draw(6, -3, 13)

formulas <- paste("y ~", c(
  "ns(x, 1)", "ns(x, df = 6)", "ns(x, knots = c(7, 2))", "ns(x, df = 4, Boundary.knots = c(1, 9))",
  "0 + ns(x, df = 4, intercept = TRUE)", "ns(tied, df = 4)", "g * ns(x, 3)", "ns(x, 2):ns(z, 2)",
  "bs(x, df = 4, degree = 1)", "bs(x, knots = c(2, 5, 5))", "bs(x, df = 6, Boundary.knots = c(1, 9))",
  "0 + bs(x, df = 6, intercept = TRUE)", "bs(tied, df = 6)", "poly(x, z, degree = 3)", "g:poly(x, 2)",
  "g / h / x", "(g + h + x)^2", "0 + x:g + h", "0 + z + x:g + z:h", "0 + z + x + z:h + x:g", "0 + h:g + z / h"
))
cases <- lapply(formulas, function(formula) {
  model <- lm(as.formula(formula), data)
  list(formula = formula, coef = unname(coef(model)), predicted = unname(suppressWarnings(predict(model, new))))
})
answers <- list(source = R.version.string, data = data, new = new, cases = cases)
write_json(answers, "designs.json", dataframe = "columns", digits = NA, auto_unbox = TRUE, na = "null", pretty = TRUE)
