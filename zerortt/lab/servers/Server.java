import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import javax.net.ssl.SSLServerSocketFactory;

/** An empty page on an SSLServerSocket with its defaults. Arguments: address, port. Properties name the key. */
public class Server {
    public static void main(String[] arguments) throws IOException {
        ServerSocket listener = SSLServerSocketFactory.getDefault()
            .createServerSocket(Integer.parseInt(arguments[1]), 128, InetAddress.getByName(arguments[0]));
        while (true) {
            Socket client = listener.accept();
            new Thread(() -> answer(client)).start();
        }
    }

    static void answer(Socket client) {
        try (client) {
            client.setTcpNoDelay(true);
            BufferedReader request = new BufferedReader(new InputStreamReader(client.getInputStream()));
            for (String line; (line = request.readLine()) != null; ) {
                if (line.isEmpty()) {
                    client.getOutputStream().write("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n".getBytes());
                    return;
                }
            }
        } catch (IOException clientLeft) {
            // Scanners leave in mid-handshake.
        }
    }
}
