import type { ValueType } from './value-types.js';

export interface Setting<T> {
  /** One line, for `--help` and the docs. */
  about: string;
  type: ValueType<NonNullable<T>>;
  default: T;
  /** The flag without its dashes. Where the kubelet has one, use that. */
  flag?: string;
  /** The dotted path of the field in a KubeletConfiguration. */
  field?: string;
  /** Zero and empty mean "the default", as in the kubelet, unless this is set. */
  zeroIsAValue?: boolean;
  /** Its value never appears in a message. */
  secret?: boolean;
}

type Value = string | number | bigint | boolean | object;

export function setting<T extends Value>(
  definition: Omit<Setting<T>, 'default' | 'type'> & { type: ValueType<T>; default: NoInfer<T> },
): Setting<T> {
  return definition;
}

/** A setting that has no value unless the user gives one. */
export function optionalSetting<T extends Value>(
  definition: Omit<Setting<T>, 'default' | 'type'> & { type: ValueType<T> },
): Setting<T | undefined> {
  return { ...definition, default: undefined };
}

/** `allocateTimeoutMs` is `CAULK_ALLOCATE_TIMEOUT`: users write a duration with its unit. */
export function variableOf(key: string): string {
  const words = key.replace(/Ms$/, '').replace(/([a-z\d])([A-Z])/g, '$1_$2');
  return `CAULK_${words.replace(/([A-Z]+)([A-Z][a-z]{2})/g, '$1_$2').toUpperCase()}`;
}
