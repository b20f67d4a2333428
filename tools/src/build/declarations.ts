import { isBuiltin } from 'node:module';
import { dirname, join, relative, resolve } from 'node:path';
import ts from 'typescript';

/** For projects whose own `lib` and `types` settings lack what the declarations use. */
const REFERENCES = '/// <reference types="node" />\n/// <reference lib="esnext.disposable" />\n';

/**
 * Writes the declarations that a library's entry points reach, and no others. Throws if they name
 * a package that would not be installed with the library.
 */
export function writeDeclarations(folder: string, entries: string[], installed: string[]): void {
  const { config } = ts.readConfigFile(join(folder, 'tsconfig.json'), (path) =>
    ts.sys.readFile(path),
  ) as { config: unknown };
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, folder);
  const program = ts.createProgram(entries, {
    ...options,
    noEmit: false,
    declaration: true,
    emitDeclarationOnly: true,
    stripInternal: true,
  });
  // A Set's iterator also visits what is added on the way.
  const sources = new Set(entries);
  for (const source of sources) {
    let text = '';
    const { diagnostics } = program.emit(program.getSourceFile(source), (_, data) => (text = data));
    for (const { messageText } of diagnostics) {
      throw new Error(`${source}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`);
    }
    for (const { fileName: name } of ts.preProcessFile(text).importedFiles) {
      if (name.startsWith('.')) {
        sources.add(resolve(dirname(source), name.replace(/\.js$/, '.ts')));
      } else if (!isBuiltin(name) && !installed.some((each) => `${name}/`.startsWith(`${each}/`))) {
        throw new Error(`the public types in ${source} use ${name}, which users will not have`);
      }
    }
    const target = join(folder, 'dist', relative(join(folder, 'src'), source));
    const head = entries.includes(source) ? REFERENCES : '';
    ts.sys.writeFile(target.replace(/\.ts$/, '.d.ts'), head + text);
  }
}
