import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { copyFile, mkdir, readFile, rename, symlink, writeFile, chmod } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { runOk } from './process.js';
import { tempDir } from './temp-dir.js';

export const BUSYBOX_IMAGE = 'localhost/busybox:1';
export const PAUSE_IMAGE = 'localhost/pause:1';

const BASE_FILE = 'base.tar';

/** An image that holds BusyBox. */
export interface ImageSpec {
  name: string;
  /** Fields of the OCI image configuration, such as `Cmd`, `Entrypoint`, `User` or `StopSignal`. */
  config?: Record<string, unknown>;
  /** More files, by path, in a layer of their own. They are executable. */
  files?: Record<string, string | Uint8Array>;
}

export const LAB_IMAGES: readonly ImageSpec[] = [
  { name: BUSYBOX_IMAGE },
  { name: PAUSE_IMAGE, config: { Cmd: ['sleep', '2147483647'] } },
];

/** Writes the images as `docker save` would. The archive lasts as long as the scope. */
export async function imageArchive(scope: Scope, images: readonly ImageSpec[]): Promise<string> {
  const directory = tempDir(scope);
  const layer = async (file: string, fill: (root: string) => Promise<void>): Promise<Layer> => {
    const [root, tar] = [join(directory, `${file}.d`), join(directory, file)];
    await mkdir(root);
    await fill(root);
    // The same bytes each time, so that an image keeps its ID.
    const fixed = ['--sort=name', '--mtime=@0', '--owner=0', '--group=0', '--numeric-owner'];
    await runOk(scope, 'tar', [...fixed, '-C', root, '-cf', tar, '.']);
    return layerIn(directory, file);
  };

  const base = await baseLayer(directory, () =>
    layer(BASE_FILE, (root) => addBusybox(scope, root)),
  );
  const manifest = [];
  for (const [index, { name, config, files }] of images.entries()) {
    const layers = [base];
    if (files) layers.push(await layer(`${index}.tar`, (root) => addFiles(root, files)));
    const description = {
      architecture: process.arch === 'x64' ? 'amd64' : process.arch,
      os: 'linux',
      config: { Env: ['PATH=/bin'], Cmd: ['sh'], ...config },
      rootfs: { type: 'layers', diff_ids: layers.map(({ digest }) => digest) },
    };
    await writeFile(join(directory, `${index}.json`), JSON.stringify(description));
    const Layers = layers.map(({ file }) => file);
    manifest.push({ Config: `${index}.json`, RepoTags: [name], Layers });
  }
  await writeFile(join(directory, 'manifest.json'), JSON.stringify(manifest));
  const members = new Set(manifest.flatMap(({ Config, Layers }) => [Config, ...Layers]));
  await runOk(scope, 'tar', ['-cf', 'images.tar', 'manifest.json', ...members], { cwd: directory });
  return join(directory, 'images.tar');
}

interface Layer {
  file: string;
  digest: string;
}

async function layerIn(directory: string, file: string): Promise<Layer> {
  const digest = createHash('sha256').update(await readFile(join(directory, file)));
  return { file, digest: `sha256:${digest.digest('hex')}` };
}

/** Nearly every test needs it, so a run of the tests makes it once. */
async function baseLayer(directory: string, make: () => Promise<Layer>): Promise<Layer> {
  const runDir = process.env.CAULK_TEST_DIR;
  if (!runDir) return make();
  const [own, shared] = [join(directory, BASE_FILE), join(runDir, BASE_FILE)];
  if (existsSync(shared)) return copyFile(shared, own).then(() => layerIn(directory, BASE_FILE));
  const made = await make();
  await copyFile(own, `${own}.shared`);
  await rename(`${own}.shared`, shared);
  return made;
}

async function addBusybox(scope: Scope, root: string): Promise<void> {
  const busybox = program('busybox');
  await addFiles(root, {
    'etc/passwd': 'root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n',
    'etc/group': 'root:x:0:\nnogroup:x:65534:\n',
  });
  for (const name of ['bin', 'tmp']) await mkdir(join(root, name));
  await chmod(join(root, 'tmp'), 0o1777);
  await copyFile(busybox, join(root, 'bin/busybox'));
  const applets = (await runOk(scope, busybox, ['--list'])).trim().split('\n');
  const links = applets.filter((applet) => applet !== 'busybox');
  await Promise.all(links.map((applet) => symlink('busybox', join(root, 'bin', applet))));
}

async function addFiles(root: string, files: NonNullable<ImageSpec['files']>): Promise<void> {
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), content, { mode: 0o755 });
  }
}
