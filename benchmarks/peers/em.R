# The R peers, called by rscript.py as one of:
#   em.R versions
#   em.R passes PACKAGE MODEL DIRECTORY    a fixed number of EM passes from a start
#   em.R defaults DIRECTORY                Mclust at its defaults, with unconstrained covariances
#   em.R replicates DIRECTORY              an mclust loop over the rows of x
arguments <- commandArgs(trailingOnly = TRUE)
directory <- tail(arguments, 1)
MAX_REPEATS <- 25

read_array <- function(path) {
  numbers <- readBin(path, "double", file.size(path) / 8)
  rank <- numbers[1]
  values <- numbers[-seq_len(rank + 1)]
  if (rank > 1) array(values, numbers[1 + seq_len(rank)]) else values
}

read_inputs <- function() {
  paths <- list.files(directory, "[.]in$", full.names = TRUE)
  setNames(lapply(paths, read_array), sub("[.]in$", "", basename(paths)))
}

write_arrays <- function(arrays, prefix = "") for (name in names(arrays)) {
  shape <- dim(as.array(arrays[[name]]))
  writeBin(as.double(c(length(shape), shape, arrays[[name]])), file.path(directory, paste0(prefix, name, ".out")))
}

# As in timing.py: the first call only warms up, unless it alone spends the budget.
time_repeatedly <- function(call, budget) {
  times <- c()
  while (!length(times) || (sum(times) < budget && length(times) <= MAX_REPEATS)) {
    start_time <- Sys.time()
    fit <- call()
    times <- c(times, as.double(Sys.time() - start_time, units = "secs"))
  }
  list(fit = fit, seconds = median(if (length(times) > 1) times[-1] else times))
}

build_univariate_start <- function(inputs) list(
  pro = inputs$weights, mean = inputs$means,
  variance = list(modelName = "V", d = 1, G = length(inputs$weights), sigmasq = inputs$variances))

get_univariate_parameters <- function(fit) with(fit$parameters, list(weights = pro, means = mean, variances = variance$sigmasq))

get_multivariate_parameters <- function(fit) with(fit$parameters,
  list(weights = pro, means = t(mean), covariances = aperm(variance$sigma)))

# Each peer gives `fit`, a function of the passes that is timed, and `extract`, which reads its result.
build_mclust <- function(model, inputs) {
  control <- function(passes) emControl(tol = c(0, 0), itmax = c(passes, passes))
  if (model == "heights") {
    start <- build_univariate_start(inputs)
    return(list(fit = function(passes) emV(inputs$x, start, control = control(passes)), extract = get_univariate_parameters))
  }
  sigma <- aperm(inputs$covariances)
  variance <- list(modelName = "VVV", d = ncol(inputs$x), G = length(inputs$weights), sigma = sigma,
                   cholsigma = array(apply(sigma, 3, chol), dim(sigma)))
  start <- list(pro = inputs$weights, mean = t(inputs$means), variance = variance)
  list(fit = function(passes) emVVV(inputs$x, start, control = control(passes)),
       extract = get_multivariate_parameters)
}

# flexmix starts from responsibilities, so the start's first E-step is not timed.
build_flexmix <- function(model, inputs) {
  formula <- switch(model, coins = cbind(heads, trials - heads) ~ 1, regression = y ~ predictors, x ~ 1)
  family <- switch(model, coins = FLXMRglm(family = "binomial"), regression = FLXMRglm(),
                   poisson = FLXMCmvpois(), "latent-class" = FLXMCmvbinary())
  rows <- inputs[intersect(names(inputs), c("x", "y", "predictors", "heads", "trials"))]
  counts <- if (max(inputs$counts) > 1) as.integer(inputs$counts)
  fit <- function(passes) flexmix(formula, rows, cluster = t(inputs$responsibilities), weights = counts, model = family,
                                  control = list(iter.max = passes, tolerance = 0, minprior = 0))
  extract <- function(fit) {
    estimates <- t(rbind(parameters(fit)))
    c(list(weights = prior(fit)), switch(model,
      coins = list(probs = plogis(c(estimates))),
      poisson = list(rates = c(estimates)),
      "latent-class" = list(probs = array(c(1 - estimates, estimates), c(dim(estimates), 2))),
      regression = list(coefficients = estimates[, -ncol(estimates)], variances = estimates[, ncol(estimates)]^2)))
  }
  list(fit = fit, extract = extract)
}

build_mixtools <- function(model, inputs) {
  if (model == "regression") return(list(
    fit = function(passes) regmixEM(inputs$y, inputs$predictors, inputs$weights, t(inputs$coefficients),
                                    sqrt(inputs$variances), epsilon = -1, maxit = passes),
    extract = function(fit) list(weights = fit$lambda, coefficients = t(fit$beta), variances = fit$sigma^2)))
  # multmixEM takes no frequencies.
  tosses <- cbind(rep(inputs$heads, inputs$counts), rep(inputs$trials - inputs$heads, inputs$counts))
  list(fit = function(passes) multmixEM(tosses, inputs$weights, cbind(inputs$probs, 1 - inputs$probs),
                                        epsilon = -1, maxit = passes),
       extract = function(fit) list(weights = fit$lambda, probs = fit$theta[, 1]))
}

if (arguments[1] == "versions") {
  cat(sprintf("R %s\nR-BLAS %s\n", getRversion(), basename(extSoftVersion()["BLAS"])))
  for (package in c("mclust", "flexmix", "mixtools"))
    if (nzchar(system.file(package = package))) cat(sprintf("%s %s\n", package, packageVersion(package)))
} else if (arguments[1] == "passes") {
  suppressMessages(library(arguments[2], character.only = TRUE))
  inputs <- read_inputs()
  peer <- get(paste0("build_", arguments[2]))(arguments[3], inputs)
  for (index in seq_along(inputs$passes)) {
    timed <- time_repeatedly(function() peer$fit(inputs$passes[index]), inputs$budget)
    write_arrays(c(peer$extract(timed$fit), seconds = timed$seconds), paste0(index - 1, "-"))
  }
} else if (arguments[1] == "defaults") {
  suppressMessages(library(mclust))
  inputs <- read_inputs()
  set.seed(1)  # above 2,000 rows, mclust initializes on a random subset
  is_univariate <- is.null(dim(inputs$x))
  fit <- Mclust(inputs$x, G = inputs$component_count, modelNames = if (is_univariate) "V" else "VVV", verbose = FALSE)
  if (!is.null(fit)) write_arrays(if (is_univariate) get_univariate_parameters(fit) else get_multivariate_parameters(fit))
} else {
  suppressMessages(library(mclust))
  inputs <- read_inputs()
  start <- build_univariate_start(inputs)
  samples <- asplit(inputs$x, 1)
  control <- emControl(tol = c(inputs$tolerance, inputs$tolerance))
  timed <- time_repeatedly(function() lapply(samples, function(x) emV(c(x), start, control = control)), 0)
  estimates <- lapply(timed$fit, get_univariate_parameters)
  write_arrays(c(sapply(names(estimates[[1]]), function(name) t(sapply(estimates, `[[`, name)), simplify = FALSE),
                 seconds = timed$seconds))
}
