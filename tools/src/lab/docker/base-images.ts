import { cp, mkdir, realpath, symlink } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { onPath, program } from '../../programs/find.js';
import { startNpmMirror } from '../npm-mirror.js';
import { run, runOk } from '../process.js';
import { tempDir } from '../temp-dir.js';
import type { LabDocker } from './engine.js';

/** What the builds and the services use of Debian's slim image. */
const SLIM_PROGRAMS = [
  'sh',
  'bash',
  'env',
  'nsenter',
  'cat',
  'dirname',
  'rm',
  'chroot',
  'flock',
  'mount',
  'umount',
];

/** A native addon may ask for these, though no program here does. */
const GLIBC_PARTS = ['librt.so.1', 'libpthread.so.0', 'libdl.so.2'];

/** Named as the variables of compose.yaml are. */
export interface BaseImages {
  NODE_IMAGE: string;
  NATS_IMAGE: string;
}

/**
 * Stand-ins for the official Node and NATS images, made from this machine's own programs. For as
 * long as `scope` is open, npm in the Node image has a registry on the sandbox's loopback.
 */
export async function importBaseImages(scope: Scope, engine: LabDocker): Promise<BaseImages> {
  const registry = await startNpmMirror(scope);
  const images = { NODE_IMAGE: 'localhost/node:lab', NATS_IMAGE: 'localhost/nats:lab' };
  await Promise.all([
    importImage(scope, engine, images.NODE_IMAGE, addNode, `npm_config_registry=${registry}`),
    importImage(scope, engine, images.NATS_IMAGE, addNats),
  ]);
  return images;
}

async function addNode(scope: Scope, root: string): Promise<void> {
  await addProgram(scope, root, 'node', process.execPath);
  for (const name of SLIM_PROGRAMS) await addProgram(scope, root, name, await locate(name));
  await cp(dirname(dirname(await locate('npm'))), join(root, 'npm'), { recursive: true });
  await symlink('/npm/bin/npm-cli.js', join(root, 'bin/npm'));
}

async function addNats(scope: Scope, root: string): Promise<void> {
  await addProgram(scope, root, 'nats-server', program('nats-server'));
  await addProgram(scope, root, 'busybox', program('busybox'));
  for (const applet of ['sh', 'nc', 'grep']) await symlink('busybox', join(root, 'bin', applet));
}

async function importImage(
  parent: Scope,
  { docker }: LabDocker,
  name: string,
  fill: (scope: Scope, root: string) => Promise<void>,
  ...variables: string[]
): Promise<void> {
  await using scope = parent.child('base-image', name);
  const directory = tempDir(scope, '/run');
  const [root, archive] = [join(directory, 'root'), join(directory, 'root.tar')];
  for (const each of ['bin', 'usr', 'tmp']) await mkdir(join(root, each), { recursive: true });
  await symlink('../bin', join(root, 'usr/bin'));
  await fill(scope, root);
  await runOk(scope, 'tar', ['-C', root, '-cf', archive, '.']);
  const changes = ['PATH=/bin', ...variables].flatMap((each) => ['--change', `ENV ${each}`]);
  await docker('import', ...changes, archive, name);
}

async function addProgram(scope: Scope, root: string, name: string, path: string): Promise<void> {
  await cp(path, join(root, 'bin', name), { dereference: true });
  // For a static program, ldd fails and lists nothing.
  const { stdout } = await run(scope, 'ldd', [path]);
  for (const [library] of stdout.matchAll(/\/\S+(?= \(0x)/g)) {
    const parts = basename(library) === 'libc.so.6' ? GLIBC_PARTS : [];
    for (const file of [library, ...parts.map((part) => join(dirname(library), part))]) {
      // A build such as conda-forge's looks for its libraries beside its own directory.
      const place = file.replace(`${dirname(path)}/../`, '/');
      await cp(file, join(root, place), { dereference: true, force: false });
    }
  }
}

async function locate(name: string): Promise<string> {
  const path = onPath(name);
  if (!path) throw new Error(`the base image needs ${name}: put it on PATH`);
  return realpath(path);
}
