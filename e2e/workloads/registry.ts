import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ImageSpec } from '@caulk/proto/cri';
import { BUSYBOX_IMAGE, freePort, program, spawnOwned, tempDir } from '@caulk/tools/lab';

export const PASSWORD = 'a-registry-password';
/** Its bcrypt hash, the only kind that the registry takes. */
const HTPASSWD = 'user:$2b$04$abcdefghijklmnopqrstuuAidevpv42X/Uqt0wDH1soQspAUcXlBK\n';

/** Resolves to the name of an image that takes a password. Without `files`, the node has its content. */
export async function startRegistry(scope, { containerd, runtime }, files?) {
  const directory = tempDir(scope);
  const host = `127.0.0.1:${await freePort()}`;
  const [users, configFile] = [join(directory, 'users'), join(directory, 'config.yml')];
  const auth = { htpasswd: { realm: 'test', path: users } };
  writeFileSync(users, HTPASSWD);
  writeFileSync(
    configFile,
    JSON.stringify({ version: '0.1', storage: { inmemory: {} }, http: { addr: host }, auth }),
  );
  await spawnOwned(scope, program('docker-registry'), ['serve', configFile]).waitForOutput(
    'listening on',
  );
  containerd.trustRegistry(host);
  const image = `${host}/private:1`;
  const source = files ? 'localhost/private:1' : BUSYBOX_IMAGE;
  if (files) await containerd.importImage({ name: source, files });
  await containerd.ctr(
    'images',
    'push',
    '--plain-http',
    '--user',
    `user:${PASSWORD}`,
    image,
    source,
  );
  if (files)
    await runtime.image('removeImage', { image: ImageSpec.fromPartial({ image: source }) });
  return { host, image };
}
