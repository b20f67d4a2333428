import { expect, test } from 'vitest';
import { parseMountInfo } from '../src/mount-table.js';

const PATHS = ['/', '/a', '/a/b', '/ab', '/a b', '/a b/c', '/a\\b', '/a\tb/c', '/é/a'];
const escaped = (path) =>
  path.replace(/[ \t\\]/g, (sign) => `\\${sign.charCodeAt(0).toString(8).padStart(3, '0')}`);
const TABLE = PATHS.map((path, id) => `${id} 0 0:1 /a ${escaped(path)} rw - tmpfs /a rw\n`).join(
  '',
);

test.each([
  ['/', PATHS],
  ['/a', ['/a', '/a/b']],
  ['/a b', ['/a b', '/a b/c']],
  ['/a\\b', ['/a\\b']],
  ['/a\tb', ['/a\tb/c']],
  ['/é', ['/é/a']],
  ['/none', []],
])('the mounts within %j are found, however the kernel spells them', (within, paths) => {
  expect(parseMountInfo(TABLE, within).map(({ path }) => path)).toEqual(paths);
});
