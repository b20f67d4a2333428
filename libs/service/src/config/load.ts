import { dirname } from 'node:path';
import { nearest } from '@caulk/pod-spec';
import { completeConfig, type Config, SETTINGS, type Settings } from '../settings/index.js';
import { isAlreadyMet } from './already-met.js';
import { type FileValue, readConfigFiles } from './config-file.js';
import { checkConsistency } from './consistency.js';
import { ConfigError } from './errors.js';
import { parseFlags } from './flags.js';
import { KUBELET_BOOLEAN_FLAGS, KUBELET_FIELDS, KUBELET_VALUE_FLAGS } from './kubelet-names.js';
import { type Setting, variableOf } from './setting.js';
import { boolean, parseDuration } from './value-types.js';

export interface LoadedConfig {
  config: Config;
  warnings: string[];
}

type Environment = Readonly<Record<string, string | undefined>>;

interface Given {
  value: unknown;
  /** Where the user wrote it. */
  place: string;
  directory: string;
}

/** Where the kubelet's own debug output begins. */
const DEBUG_VERBOSITY = 4;

const ALL_SETTINGS = Object.entries(SETTINGS) as [keyof Settings, Setting<unknown>][];

/** A flag beats a `CAULK_*` variable, which beats the config file. Throws `ConfigError`. */
export function loadConfig(args: readonly string[], env: Environment): LoadedConfig {
  const flags = readFlags(args);
  const valueOf = (key: keyof Settings, fields = new Map<string, FileValue>()): unknown => {
    const setting: Setting<unknown> = SETTINGS[key];
    return resolveSetting(setting, findGiven(key, setting, flags, env, fields));
  };
  const fields = readConfigFiles(
    valueOf('config') as string | undefined,
    valueOf('configDir') as string | undefined,
  );
  const settings = Object.fromEntries(ALL_SETTINGS.map(([key]) => [key, valueOf(key, fields)]));
  const namesLevel = findGiven('logLevel', SETTINGS.logLevel, flags, env, fields) !== undefined;
  if (!namesLevel && Number(settings.logVerbosity) >= DEBUG_VERBOSITY) settings.logLevel = 'debug';
  const config = completeConfig(settings);
  return { config, warnings: [...checkConsistency(config), ...reviewUnused(flags, fields)] };
}

function readFlags(args: readonly string[]): Map<string, string[]> {
  const booleans = new Set(KUBELET_BOOLEAN_FLAGS);
  const withValue = new Set(KUBELET_VALUE_FLAGS);
  for (const [, { flag, type }] of ALL_SETTINGS) {
    if (flag) (type === boolean ? booleans : withValue).add(flag);
  }
  const suggest = (name: string): string | undefined => nearest(name, [...booleans, ...withValue]);
  return parseFlags(args, { boolean: booleans, withValue, suggest });
}

function findGiven(
  key: string,
  { flag, field, type }: Setting<unknown>,
  flags: Map<string, string[]>,
  env: Environment,
  fields: Map<string, FileValue>,
): Given | undefined {
  const directory = process.cwd();
  const values = flag === undefined ? undefined : flags.get(flag);
  if (values) {
    // A repeated list or map flag adds up; of any other the last wins.
    const addsUp = typeof type.read('', directory) === 'object';
    return {
      value: addsUp ? values.join(',') : values.at(-1),
      place: `--${flag ?? ''}`,
      directory,
    };
  }
  const variable = variableOf(key);
  // Compose passes an unset variable on as an empty one.
  if (env[variable]) return { value: env[variable], place: variable, directory };
  const inFile = field === undefined ? undefined : fields.get(field);
  if (!inFile) return undefined;
  const { value, file, line } = inFile;
  return { value, place: `${file}:${line}: ${field ?? ''}`, directory: dirname(file) };
}

function resolveSetting(setting: Setting<unknown>, given: Given | undefined): unknown {
  if (!given || (isZero(given.value) && setting.type !== boolean && !setting.zeroIsAValue)) {
    return setting.default;
  }
  const value = setting.type.read(given.value, given.directory);
  if (value !== undefined) return value;
  const shown = setting.secret ? 'not valid' : JSON.stringify(given.value);
  throw new ConfigError(`${given.place} is ${shown}: it must be ${setting.type.expects}`);
}

function isZero(value: unknown): boolean {
  return value === '' || parseDuration(value) === 0;
}

/** kubeadm writes many fields only to leave them at zero. Those ask for nothing. */
function asksForNothing(value: unknown): boolean {
  return typeof value === 'object' && value !== null
    ? Object.values(value).every(asksForNothing)
    : isZero(value);
}

function reviewUnused(flags: Map<string, string[]>, fields: Map<string, FileValue>): string[] {
  const used = new Set(ALL_SETTINGS.flatMap(([, { flag, field }]) => [`--${flag ?? ''}`, field]));
  const warnings: string[] = [];
  const given = new Map<string, unknown>();
  for (const [field, { value, file, line }] of fields) {
    if (KUBELET_FIELDS.has(field) || used.has(field)) {
      if (!asksForNothing(value)) given.set(field, value);
      continue;
    }
    const guess = nearest(field, [...KUBELET_FIELDS]);
    const mend = guess ? `did you mean ${guess}?` : 'remove it';
    warnings.push(`${file}:${line}: there is no setting ${field}, so it has no effect: ${mend}`);
  }
  for (const [flag, values] of flags) given.set(`--${flag}`, values.at(-1));

  const unused = [...given.keys()].filter(
    (name) => !used.has(name) && !isAlreadyMet(name, given.get(name)),
  );
  if (unused.length > 0) {
    warnings.push(`Caulk does not act on these kubelet settings: ${unused.join(', ')}`);
  }
  return warnings;
}
