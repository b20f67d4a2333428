import { decodeBytes, type Pod } from '@caulk/pod-spec';
import { messageOf } from '@caulk/scope';
import { describe, entriesOf } from '../pod/object-content.js';
import type { Reader } from '../pod/objects.js';
import { type Credential, parseCredentials } from './keyring.js';

const FORMS = new Map([
  ['kubernetes.io/dockerconfigjson', { key: '.dockerconfigjson', format: 'config.json' } as const],
  ['kubernetes.io/dockercfg', { key: '.dockercfg', format: '.dockercfg' } as const],
]);

async function readPullSecret(reader: Reader, name: string): Promise<Credential[]> {
  const secret = await reader.object('Secret', name);
  if (!secret) throw new Error('it does not exist');
  const form = FORMS.get(secret.type ?? '');
  if (!form) throw new Error('its type must be kubernetes.io/dockerconfigjson');
  return parseCredentials(decodeBytes(entriesOf(secret).get(form.key) ?? Buffer.of()), form.format);
}

/** One that cannot be used stops no pull, as the image may need none. It is noted in a failure. */
export async function readPullSecrets(
  reader: Reader,
  { spec }: Pod,
): Promise<{ keyring: (Credential & { secret: string })[]; notes: string[] }> {
  const notes: string[] = [];
  const keyrings = (spec.imagePullSecrets ?? []).map(async ({ name = '' }) => {
    const keyring = await readPullSecret(reader, name).catch((error: unknown) => {
      notes.push(`the pull ${describe('Secret', name)} was passed over: ${messageOf(error)}`);
      return [];
    });
    return keyring.map((credential) => ({ ...credential, secret: name }));
  });
  return { keyring: (await Promise.all(keyrings)).flat(), notes };
}
