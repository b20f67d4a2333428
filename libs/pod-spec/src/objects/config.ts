import { configKey } from '../fields/rules.js';
import { boolean, defaultsTo, harmless, map, string } from '../fields/shape.js';
import { error, warning } from '../findings.js';
import type { Findings } from '../validation/common.js';
import type { Kind } from './kind.js';
import type { ConfigMap, Labels, Secret } from './types.js';

const MAX_DATA_BYTES = 1024 * 1024;
const REQUIRED_KEYS = new Map([
  ['kubernetes.io/dockerconfigjson', ['.dockerconfigjson']],
  ['kubernetes.io/dockercfg', ['.dockercfg']],
  ['kubernetes.io/tls', ['tls.crt', 'tls.key']],
]);

const entries = map(configKey, string());

/** Takes out the line breaks that `base64` leaves. No message quotes a value. */
function* tidyBase64(values: Labels = {}, field: string, plainField: string): Findings {
  for (const [key, value] of Object.entries(values)) {
    const tidy = (values[key] = value.replace(/\s/g, ''));
    if (tidy.length % 4 !== 0 || !/^[A-Za-z0-9+/]*={0,2}$/.test(tidy))
      yield error([field, key], `is not base64: encode it, or move it to ${plainField}`);
  }
}

function* checkSize(text: Labels = {}, base64: Labels = {}): Findings {
  const bytesOf = (values: Labels, encoding: BufferEncoding): number =>
    Object.values(values).reduce((sum, value) => sum + Buffer.byteLength(value, encoding), 0);
  if (bytesOf(text, 'utf8') + bytesOf(base64, 'base64') > MAX_DATA_BYTES)
    yield error(['data'], 'must be at most 1 MiB in all: split it, or use a volume');
}

export const CONFIG_MAP: Kind<ConfigMap> = {
  apiVersion: 'v1',
  fields: { binaryData: entries, data: entries, immutable: harmless(boolean) },
  *finish({ data = {}, binaryData = {} }) {
    yield* tidyBase64(binaryData, 'binaryData', 'data');
    yield* checkSize(data, binaryData);
    for (const key of Object.keys(binaryData).filter((each) => Object.hasOwn(data, each)))
      yield error(['binaryData', key], 'is in data too: remove one');
  },
};

export const SECRET: Kind<Secret & { stringData?: Labels }> = {
  apiVersion: 'v1',
  fields: {
    data: entries,
    immutable: harmless(boolean),
    stringData: entries,
    type: defaultsTo('Opaque', string()),
  },
  *finish(secret) {
    yield* tidyBase64(secret.data, 'data', 'stringData');
    const encoded = Object.entries(secret.stringData ?? {}).map(
      ([key, text]) => [key, Buffer.from(text).toString('base64')] as const,
    );
    const data = (secret.data = { ...secret.data, ...Object.fromEntries(encoded) });
    delete secret.stringData;
    yield* checkSize({}, data);
    for (const key of REQUIRED_KEYS.get(secret.type) ?? [])
      if (!(key in data)) yield error(['type'], `needs the key ${key}`);
  },
  skip: ({ type }) =>
    type === 'kubernetes.io/service-account-token'
      ? warning(['type'], 'this Secret is skipped, as a service account has no token here')
      : undefined,
};
