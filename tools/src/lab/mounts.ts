import { execFileSync } from 'node:child_process';
import { closeSync, mkdirSync, openSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { currentSandbox } from '../sandbox/command.js';
import { tempDir } from './temp-dir.js';

function mount(args: string[], descriptors: number[] = []): void {
  if (!currentSandbox()) throw new Error('the whole machine would see this mount: use a sandbox');
  execFileSync('mount', args, { stdio: ['ignore', 'ignore', 'inherit', ...descriptors] });
}

/** Shows other content at a file's path, until `scope` closes. */
export function coverFile(scope: Scope, path: string, content: string): void {
  const file = join(tempDir(scope), 'cover');
  writeFileSync(file, content);
  mount(['--bind', file, path]);
  scope.defer(() => void execFileSync('umount', [path]));
}

/** Keeps what is written to one of the machine's directories in the sandbox, and adds programs. */
export function overlay(scope: Scope, path: string, programs: Record<string, string> = {}): void {
  const directory = tempDir(scope, '/run');
  const [upper, work] = [join(directory, 'upper'), join(directory, 'work')];
  for (const each of [upper, work]) mkdirSync(each);
  for (const [name, text] of Object.entries(programs))
    writeFileSync(join(upper, name), text, { mode: 0o755 });
  const layers = `lowerdir=${path},upperdir=${upper},workdir=${work}`;
  mount(['-n', '-t', 'overlay', '-o', layers, 'overlay', path]);
  scope.defer(() => void execFileSync('umount', ['-n', '--lazy', path]));
}

/** Covers a directory with a file system that never answers, until `scope` closes. */
export function hangDirectory(scope: Scope, directory: string): void {
  const fuse = openSync('/dev/fuse', 'r+');
  scope.defer(() => {
    closeSync(fuse);
    execFileSync('umount', ['-c', '--lazy', directory]);
  });
  const options = 'fd=3,rootmode=40000,user_id=0,group_id=0';
  mount(['-inc', '-t', 'fuse', '-o', options, 'hung', directory], [fuse]);
}
