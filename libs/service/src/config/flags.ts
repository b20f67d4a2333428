import { ConfigError } from './errors.js';

export interface FlagNames {
  /** These take a value only after `=`, as in the kubelet. */
  boolean: ReadonlySet<string>;
  withValue: ReadonlySet<string>;
  suggest: (name: string) => string | undefined;
}

/** Reads a command line as the kubelet does. Each flag maps to every value that it was given. */
export function parseFlags(args: readonly string[], names: FlagNames): Map<string, string[]> {
  const flags = new Map<string, string[]>();
  const rest = [...args];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    const [, spelt, inline] = /^(?:--|-(?=v(?:=|$)))([^=]+)(?:=(.*))?$/s.exec(arg) ?? [];
    if (spelt === undefined) {
      throw new ConfigError(`"${arg}" is not a flag: write flags as --name=value`);
    }
    const name = spelt.replaceAll('_', '-');
    if (!names.boolean.has(name) && !names.withValue.has(name)) {
      const nearest = names.suggest(name);
      const mend = nearest ? `did you mean --${nearest}?` : 'see `caulk up --help`';
      throw new ConfigError(`there is no flag --${name}: ${mend}`);
    }
    const value = inline ?? (names.boolean.has(name) ? 'true' : rest.shift());
    if (value === undefined || (inline === undefined && value.startsWith('--'))) {
      throw new ConfigError(`--${name} needs a value: write --${name}=VALUE`);
    }
    flags.set(name, [...(flags.get(name) ?? []), value]);
  }
  return flags;
}
