/** A bad flag, variable or config file. Its message names the cause and the mend. */
export class ConfigError extends Error {
  override readonly name = 'ConfigError';
}
