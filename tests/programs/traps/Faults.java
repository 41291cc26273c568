/** The JVM turns SIGSEGV into NullPointerException, and with -Xcheck:jni complains of handlers that are not its own. */
public class Faults {
    static int length(String text) {
        return text.length();
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        long total = 0;
        for (int i = 0; i < 3_000_000; i++) {
            try {
                total += length(i % 500_000 == 499_999 ? null : "text");
            } catch (NullPointerException expected) {
                total += 1000;
            }
        }
        System.out.println(total);
    }
}
